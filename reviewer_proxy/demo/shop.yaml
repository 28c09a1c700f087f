openapi: 3.1.0
info: {title: Demo shop, version: "1"}
paths:
  /orders/{order_id}:
    get:
      operationId: get_order
      summary: Shows an order's status and total.
      parameters:
        - {name: order_id, in: path, required: true, schema: {type: string}}
  /refund:
    post:
      operationId: refund
      summary: Pays money back to the customer.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [order_id, amount]
              properties:
                order_id: {type: string}
                amount: {type: number, exclusiveMinimum: 0}
