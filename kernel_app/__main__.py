from kernel_app.cli import main

main()
