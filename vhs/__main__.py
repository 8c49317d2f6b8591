from vhs.cli.main import run

run()
