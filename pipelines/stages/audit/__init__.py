"""The checks that a day passes before its predictions or lists become visible."""
