mcpgen: 1
name: front
handlers: front_handlers.py
apis:
  depot: {openapi: depot.yaml}
  rates:
    base_url: https://rates.invalid
    auth: {rates_key: {type: apiKey, in: query, name: key}}
tools:
  find_crates:
    operation: listCrates
    args: {text: {from: q, required: true, mirror: Text}}
    fixed: {sealed: true}
    omit: [near, far, where]
    result: {pick: "[].label"}
    examples:
      - arguments: {text: two words}
        request: GET /crates?sealed=true&q=two+words
        reply: [{label: apples}]
        result: [apples]
  add_crate:
    operation: createCrate
    confirm: {message: "Add {label}?"}
    ask: {colour: Which colour?}
    idempotency_header: Idempotency-Key
    examples:
      - {arguments: {label: fresh apples, colour: red}, request: POST /crates, body: {label: fresh apples, colour: red}}
  rate:
    api: rates
    http: GET /latest/{base}
    description: Today's rates.
    args: {base: {type: string, pattern: "^[A-Z]{3}$"}}
    examples: [{arguments: {base: EUR}, request: GET /latest/EUR}]
  label_of:
    handler: label_of
    description: A crate's label in capitals.
    args: {crate: {type: string, required: true}}
    examples:
      - {arguments: {crate: c-1}, request: GET /crates/c-1, reply: {label: apples}, result: APPLES}
  clear:
    handler: clear
    description: Clear the depot.
    confirm: true
    input:
      type: object
      properties: {ids: {$ref: "#/$defs/ids"}, all: {const: true}}
      oneOf: [{required: [ids]}, {required: [all]}]
      $defs: {ids: {type: array, items: {type: integer}, minItems: 3, uniqueItems: true}}
resources:
  crate: {uri: "depot://crates/{crate}", operation: getCrate}
  spec: {uri: "depot://spec", file: depot.yaml}
prompts:
  stock:
    description: Report on stock.
    args: {crate: {required: true}, tone: {enum: [plain, formal]}}
    text: Describe crate {crate} in a {tone} tone, as {{"text":...}}.
