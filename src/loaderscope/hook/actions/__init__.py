"""One module for each request that a hooked process answers. `entries.Action` lists them."""
