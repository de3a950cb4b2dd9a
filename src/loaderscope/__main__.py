from loaderscope.cli import main

main()
