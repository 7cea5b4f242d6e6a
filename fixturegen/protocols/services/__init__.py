"""The APIs of services that take texts, pictures, rows and turns."""
