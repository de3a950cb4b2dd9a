"""In whoever asks for a trial: the command, the page's server or a notebook."""
