"""The site file: what one site knows about itself. It never leaves the site."""
