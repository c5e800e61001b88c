from cltool.cli.app import app

app(prog_name="cltool")
