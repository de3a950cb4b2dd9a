"""panel serve dashboard/app.py --address 127.0.0.1 [--args RUN]"""

import sys

from loaderscope.ui.entry import page

page(sys.argv[1:]).servable()
