"""The same as `viper-detr train`."""

from vision.cli import main

if __name__ == "__main__":
    main("train")
