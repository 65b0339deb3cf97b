"""How compiled code shows itself, as text and in a notebook."""
