"""Adapters that read and rescale jobs. Each implements `base.Target`."""
