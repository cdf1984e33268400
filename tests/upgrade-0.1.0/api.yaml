openapi: 3.1.0
info: {title: Shop, version: "1"}
servers: [{url: "http://shop.invalid"}]
paths:
  /books:
    get:
      operationId: listBooks
      tags: [books]
      parameters:
        - {name: q, in: query, schema: {type: string}}
        - {name: cursor, in: query, schema: {type: string}}
        - {name: shelf, in: query, schema: {type: string}}
        - {name: debug, in: query, schema: {type: boolean}}
      responses: &ok
        "200": {description: OK., content: {application/json: {schema: {type: object}}}}
  /books/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get: {operationId: getBook, tags: [books], responses: *ok}
    put: {operationId: oldPutBook, tags: [books], deprecated: true, responses: *ok}
    delete: {operationId: deleteBook, tags: [books], responses: *ok}
  /admin:
    get: {operationId: getAdmin, tags: [admin], responses: *ok}
