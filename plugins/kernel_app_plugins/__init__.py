"""The plugins that come with kernel-app."""
