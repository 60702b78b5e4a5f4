from tokenweir.cli import app

app(prog_name="tokenweir")
