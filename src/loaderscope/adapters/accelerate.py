"""What loaderscope knows of the wrappers that `accelerator.prepare` puts around a loader."""

WRAPPED_LOADER = "base_dataloader"
"""The attribute that holds the loader. A wrapper's `__class__` claims to be that loader's."""
