"""The same as `viper-detr check_data`."""

from vision.cli import main

if __name__ == "__main__":
    main("check_data")
