"""The same as `viper-detr export`."""

from vision.cli import main

if __name__ == "__main__":
    main("export")
