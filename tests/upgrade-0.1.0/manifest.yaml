# Uses every key of the manifest format of 0.1.0.
$schema: manifest.schema.json
mcpgen: 1
name: shop
title: Shop
version: "3"
instructions: Prices are in cents.
cache: {ttl: 10m, scope: private}
catalog: full
handlers: handlers.py
dependencies: [msgspec]
apis:
  books:
    openapi: api.yaml
    overlays: [overlay.yaml]
    base_url: http://books.invalid
    include: [{tag: books, path: /books/**, method: [GET, PUT, DELETE], operation: "*Book*"}]
    exclude: [{deprecated: true}]
    timeout: 10s
    auth:
      key: {type: apiKey, in: header, name: X-Key, prefix: "Key "}
  jobs:
    base_url: http://jobs.invalid
    auth:
      badge: {type: http, scheme: Badge}
      oauth: {type: oauth2, flows: {clientCredentials: {tokenUrl: "https://jobs.invalid/token", scopes: {}}}}
      oidc: {type: openIdConnect, openIdConnectUrl: "https://jobs.invalid/.well-known/openid-configuration"}
tools:
  find_books:
    operation: listBooks
    api: books
    title: Find books
    description: Find books by words.
    tag: search
    args: {words: {from: q, required: true, mirror: Words, minLength: 2}}
    fixed: {shelf: front}
    omit: [debug]
    paginate: {cursor: cursor, next: next, items: books, max_pages: 2}
    result: {pick: "books[].title"}
    scopes: [read]
  by_page: {api: jobs, http: GET /pages, args: {page: integer}, paginate: {page: page, items: rows}}
  by_offset: {api: jobs, http: GET /rows, args: {skip: integer}, paginate: {offset: skip, items: rows}}
  by_link: {api: jobs, http: GET /links, paginate: {link: true}}
  import_rows:
    api: jobs
    http: PUT /rows/{path}
    content_type: text/csv
    accept: text/plain
    body: rows
    args:
      path: {type: string, allow_reserved: true}
      rows: {type: string, required: true}
      tags: {type: array, items: {type: string}, in: query, style: pipeDelimited, explode: false}
    annotations: {read_only: false, destructive: true, idempotent: true, open_world: false}
    confirm: {message: "Replace {path}?", expires: 2m}
  add_note:
    api: jobs
    http: POST /notes
    input: {type: object, properties: {text: {type: string}}}
    ask: {text: "What should it say?"}
    idempotency_header: Idempotency-Key
    output: {type: object}
    examples:
      - {arguments: {text: hi}, request: POST /notes, body: {text: hi}, reply: {id: 1}, result: {id: 1}}
  report:
    api: jobs
    http: POST /reports
    task: {poll: status, arguments: {id: job}, until: done, failed: error, required: true, every: 1s}
  status: {api: jobs, http: "GET /reports/{id}", args: {id: string}, hidden: true}
  seal: {handler: seal, args: {value: {type: string, required: true}}, stateless_answers: true}
  unseal: {handler: unseal, args: {handle: {type: string, required: true}}}
resources:
  book:
    uri: "shop://books/{id}"
    operation: getBook
    api: books
    title: Book
    description: One book.
    cache: {ttl: 30s, scope: private}
    scopes: [read]
  overlay: {uri: "shop://overlay", file: overlay.yaml, mime_type: application/yaml}
  motto: {uri: "shop://motto", handler: motto}
prompts:
  recommend:
    title: Recommend
    description: Recommend a book.
    args:
      mood: {description: The reader's mood., required: true, type: string}
      length: {enum: [short, long], default: short}
    text: Recommend a {length} book for a reader who feels {mood}.
  motto: {handler: motto}
