"""One module for each request that a hooked process answers. Each has `answer(**arguments)`, giving JSON."""
