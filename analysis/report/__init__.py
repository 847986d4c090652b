"""Tables as people and their scripts read them: text, CSV, JSON and the HTML report."""
