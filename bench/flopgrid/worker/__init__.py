"""All that runs beside a framework. Imports within this package are relative: it also runs on its own."""
