openapi: 3.2.0
info: {title: Depot, version: "1", description: Every way in which an argument can travel.}
servers: [{url: "https://depot.invalid/v1"}]
security: [{token: []}]
paths:
  /crates:
    get:
      operationId: listCrates
      tags: [crates]
      parameters:
        - {name: q, in: query, schema: {type: string}}
        - {name: next, in: query, allowReserved: true, schema: {type: string}}
        - {name: tag, in: query, schema: &words {type: array, items: {type: string}}}
        - {name: ids, in: query, explode: false, schema: &numbers {type: array, items: {type: integer}}}
        - {name: sizes, in: query, style: pipeDelimited, explode: false, schema: *numbers}
        - {name: rows, in: query, style: spaceDelimited, explode: false, schema: *numbers}
        - {name: filter, in: query, style: deepObject, explode: true, schema: {$ref: "#/components/schemas/Filter"}}
        - {name: near, in: query, schema: &point {type: object, properties: {x: {type: number}, y: {type: number}}}}
        - {name: far, in: query, explode: false, schema: *point}
        - {name: where, in: query, content: {application/json: {schema: *point}}}
        - {name: "page[size]", in: query, schema: {type: integer, default: 20, minimum: 1, maximum: 50}}
        - {name: sealed, in: query, schema: {type: boolean}}
        - {name: X-Region, in: header, x-mcp-header: Region, schema: {type: string}}
        - {name: X-Zones, in: header, schema: *numbers}
        - {name: X-Spot, in: header, explode: true, schema: {properties: {"x/y": {type: integer}, z: {}}}}
        - {name: X-Owner, in: header, content: {application/json: {schema: {enum: [{name: Zoë}]}}}}
        - {name: theme, in: cookie, schema: {type: string}}
        - {name: mood, in: cookie, style: cookie, schema: {type: string}}
      responses:
        "200":
          description: Crates.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Crate"}}}}
    post:
      operationId: createCrate
      tags: [crates]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Crate"}}}}
      responses: &done {"200": {description: Done., content: {application/json: {}}}}
  /crates/{crate}:
    parameters: [{name: crate, in: path, required: true, example: c-17, schema: {type: string}}]
    get:
      operationId: getCrate
      tags: [crates]
      responses:
        "200": {description: A crate., content: {application/json: {schema: {$ref: "#/components/schemas/Crate"}}}}
    head: {operationId: hasCrate, tags: [crates], responses: {"200": {description: It exists.}}}
    patch:
      operationId: patchCrate
      tags: [crates]
      requestBody:
        content:
          application/merge-patch+json:
            schema:
              type: object
              properties: {"@type": {type: string}, weight: {type: number, exclusiveMinimum: 0, maximum: 1}}
              additionalProperties: true
      responses: *done
    delete:
      operationId: deleteCrate
      tags: [crates]
      parameters:
        - {name: force, in: query, required: true, x-mcp-header: Force, schema: {type: boolean}}
        - {name: bay, in: query, required: true, x-mcp-header: Bay, schema: {type: integer}}
      responses: *done
  /crates/{crate}/purge:
    post:
      operationId: purgeCrate
      tags: [crates]
      security: [{login: []}, {key: [], session: []}]
      parameters: [{name: crate, in: path, required: true, schema: {type: string, pattern: "^c-[^\\W_]{4}$"}}]
      responses: *done
  /shelves/{shelf}/{rows}/{spot}/{rest}:
    get:
      operationId: getShelf
      tags: [shelves]
      security: [{ticket: []}]
      servers: [{url: "https://shelves.invalid/v2"}]
      parameters:
        - {name: shelf, in: path, required: true, schema: *numbers}
        - {name: rows, in: path, required: true, style: label, explode: true, schema: *numbers}
        - {name: spot, in: path, required: true, style: matrix, explode: true, schema: *point}
        - {name: rest, in: path, required: true, allowReserved: true, schema: {type: string}}
      responses: *done
  /shelves/{shelf}:
    delete:
      operationId: deleteShelf
      tags: [shelves]
      security: []
      parameters: [{name: shelf, in: path, required: true, style: matrix, schema: *words}]
      responses: {"204": {description: Gone.}}
  /search:
    query:
      operationId: searchShelves
      tags: [shelves]
      parameters:
        - {name: terms, in: querystring, content: {application/x-www-form-urlencoded: {schema: *point}}}
      responses: *done
  /orders:
    post:
      operationId: placeOrder
      tags: [bodies]
      security: [{key: [], session: []}]
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [note]
              properties:
                note: {type: string}
                codes: *words
                bays: *numbers
                meta: {$ref: "#/components/schemas/Filter"}
                spot: *point
            encoding: {bays: {style: form, explode: false}, meta: {style: deepObject, explode: true}}
      responses: *done
    put:
      operationId: importOrders
      tags: [bodies]
      requestBody: {required: true, content: {application/jsonl: {itemSchema: *point}}}
      responses: *done
  /photos:
    post:
      operationId: uploadPhotos
      tags: [bodies]
      requestBody:
        content:
          multipart/form-data:
            schema:
              type: object
              properties:
                photo: {type: string, format: binary}
                scans: {type: array, items: {type: string, format: binary}}
                caption: {type: string}
                spot: *point
                bays: *numbers
                rows: *numbers
                size: *point
                slip: {type: object, xml: {name: slip}, properties: {to: {type: string}}}
            encoding:
              photo: {contentType: image/png}
              bays: {style: pipeDelimited, explode: false}
              rows: {contentType: application/json}
              slip: {contentType: application/xml}
              size: {style: form, explode: true}
      responses: *done
    put:
      operationId: replacePhoto
      security: [{badge: []}]
      tags: [bodies]
      requestBody: {required: true, content: {image/png: {}}}
      responses: *done
  /notes?draft=true:
    put:
      operationId: writeNote
      tags: [bodies]
      requestBody: {required: true, content: {text/plain: {schema: {type: string, example: Très fragile}}}}
      responses: *done
    post:
      operationId: fileManifest
      tags: [bodies]
      requestBody:
        required: true
        content:
          application/xml:
            schema:
              type: object
              xml: {name: manifest, namespace: "urn:depot", prefix: d}
              properties:
                number: {type: integer, xml: {attribute: true}}
                sender: {type: string, example: Tom & Co}
                lines: {type: array, xml: {wrapped: true}, items: {type: string, xml: {name: line}}}
      responses: *done
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    badge: {type: http, scheme: Badge}
    login: {type: http, scheme: basic}
    key: {type: apiKey, in: header, name: X-Key}
    session: {type: apiKey, in: cookie, name: sid}
    ticket: {type: apiKey, in: query, name: ticket}
  schemas:
    Filter:
      type: object
      properties: {label: {type: string}, bays: {type: array, items: {type: integer}}}
    Crate:
      type: object
      required: [label]
      properties:
        id: {type: string, readOnly: true}
        label: {type: string, minLength: 8}
        colour: {enum: [red, green]}
        packed: {type: string, format: date-time}
        inside: {type: array, items: {$ref: "#/components/schemas/Crate"}}
