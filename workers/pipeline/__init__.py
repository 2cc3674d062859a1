"""The compiler: values in, values out."""
