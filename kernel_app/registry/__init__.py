"""What installed packages offer, found through the `kernel_app` entry point."""
