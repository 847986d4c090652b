"""Read tables in text, as programs print them and as spreadsheets save them again."""
