"""The same as `viper-detr predict`."""

from vision.cli import main

if __name__ == "__main__":
    main("predict")
