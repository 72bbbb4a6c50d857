"""The same as `viper-detr evaluate`."""

from vision.cli import main

if __name__ == "__main__":
    main("evaluate")
