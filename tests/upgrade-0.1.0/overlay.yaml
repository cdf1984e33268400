overlay: 1.0.0
info: {title: Summaries, version: "1"}
actions: [{target: "$.paths['/books/{id}'].get", update: {summary: Get a book.}}]
