"""`python -m vision` is `viper-detr`, in the form that torchrun starts."""

from vision.cli import main

if __name__ == "__main__":
    main()
