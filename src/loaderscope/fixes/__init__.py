"""Changes to a loader or its dataset that cure a diagnosed cause. `registry` lists them, and `api` applies them."""
