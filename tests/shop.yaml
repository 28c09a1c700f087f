openapi: 3.0.3
info: {title: Shop, version: 2027-01-01}
paths:
  /refund:
    post:
      operationId: refund
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refund"}
          application/x-www-form-urlencoded:
            schema: {$ref: "#/components/schemas/Refund"}
  /orders:
    get:
      operationId: listOrders
      parameters:
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: tag, in: query, schema: {type: array, items: {type: string}}}
        - {name: size, in: query, style: pipeDelimited, schema: {type: array, items: {type: string}}}
        - {name: paid, in: query, schema: {type: boolean}}
        - {name: alerts, in: query, schema: {type: string, enum: [on, off]}}
        - {name: limit, in: query, schema: {type: integer, maximum: 50}}
        - name: total
          in: query
          style: deepObject
          explode: true
          schema: {type: object, properties: {above: {type: number}}}
  /orders/{order_id}:
    parameters:
      - $ref: "#/components/parameters/OrderId"
    get:
      operationId: getOrder
      responses:
        200:
          content:
            application/json:
              schema:
                type: object
                required: [price, pin]
                properties:
                  price: {type: number, minimum: 0}
                  pin: {type: string, writeOnly: true}
                  notes: {type: object, additionalProperties: {type: string, nullable: true}}
        default: {$ref: "errors.yaml#/Error"}
    put:
      operationId: renumber
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - type: object
                  additionalProperties: false
                  properties: {order_id: {type: string}, note: {type: string}}
    delete: {}
  /orders/all:
    delete:
      operationId: deleteEverything
  /broken:
    post:
      operationId: broken
      requestBody:
        content:
          application/json:
            schema: {type: dict}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: appid}
  parameters:
    OrderId: {name: order_id, in: path, required: true, schema: {type: string}}
  schemas:
    Refund:
      type: object
      required: [id, amount]
      properties:
        id: {type: string, readOnly: true}
        amount: {type: number, minimum: 0, exclusiveMinimum: true}
        nullable: {type: string, nullable: true}
        then: {$ref: "#/components/schemas/Refund"}
