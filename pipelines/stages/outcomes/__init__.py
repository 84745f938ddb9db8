"""The outcomes stage finds what followed each impression besides a click, such as a purchase."""
