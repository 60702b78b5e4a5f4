"""How a call in OpenAI's form is put to each kind of upstream."""
