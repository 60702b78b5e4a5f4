from tokenweir.cli.main import app

app(prog_name="tokenweir")
