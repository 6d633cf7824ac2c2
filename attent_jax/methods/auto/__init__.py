"""`--drift auto`: when to adapt, whether to recolour, and what to remember."""
