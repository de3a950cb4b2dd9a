"""Plain Bokeh figures and HTML fragments, shared by the page and the HTML report."""
