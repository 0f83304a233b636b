# A shop's rules for its support agent, after tau2-bench's retail policy.md (Sierra Research, MIT).
version: 1
defaults:
  cedar: [retail.cedar]
  facts:
    customer:
      tools: [find_user_id_by_email, find_user_id_by_name_zip]
      value: text
      unless: {text: "Error*"}
      keep: first
    transfers: {tools: [transfer_to_human_agents], keep: count}

    own_orders: {tools: &profile [get_user_details, modify_user_address], value: result.orders}
    own_methods: {tools: *profile, value: result.payment_methods.*.id}
    balance:
      tools: [get_user_details]
      each: result.payment_methods.*
      key: item.id
      lookup: input.payment_method_id
      value: item.balance
      scale: 100
      # These move money, and do not say what is left.
      forget: [cancel_pending_order, modify_pending_order_items, modify_pending_order_payment]

    # Each of these tools answers with the order as it now is.
    owner:
      tools: &order [get_order_details, "*_pending_order*", "*_delivered_order_items"]
      key: result.order_id
      lookup: input.order_id
      value: result.user_id
    status: {tools: *order, key: result.order_id, lookup: input.order_id, value: result.status}
    items: {tools: *order, key: result.order_id, lookup: input.order_id, value: result.items.*.item_id}
    paid_with:
      tools: *order
      key: result.order_id
      lookup: input.order_id
      value: result.payment_history.0.payment_method_id
    total:
      tools: *order
      key: result.order_id
      lookup: input.order_id
      value: result.payment_history.0.amount
      scale: 100
    item_changes:
      tools: [modify_pending_order_items, exchange_delivered_order_items]
      key: input.order_id
      unless: {text: "Error*"}
      keep: count

    old_items: {tools: *order, each: result.items.*, key: item.item_id, lookup: input.item_ids, value: item.item_id, combine: list}
    old_products: {tools: *order, each: result.items.*, key: item.item_id, lookup: input.item_ids, value: item.product_id, combine: list}
    old_price: {tools: *order, each: result.items.*, key: item.item_id, lookup: input.item_ids, value: item.price, scale: 100, combine: sum}

    new_items: {tools: &product [get_product_details], each: result.variants.*, key: item.item_id, lookup: input.new_item_ids, value: item.item_id, combine: list}
    new_products: {tools: *product, each: result.variants.*, key: item.item_id, lookup: input.new_item_ids, value: result.product_id, combine: list}
    new_price: {tools: *product, each: result.variants.*, key: item.item_id, lookup: input.new_item_ids, value: item.price, scale: 100, combine: sum}
    available: {tools: *product, each: result.variants.*, key: item.item_id, lookup: input.new_item_ids, value: item.available}
    # An item can also be known from an order, or be looked up alone.
    ordered_products: {into: new_products, tools: *order, each: result.items.*, key: item.item_id, value: item.product_id}
    ordered_items: {into: new_items, tools: *order, each: result.items.*, key: item.item_id, value: item.item_id}
    item_available: {into: available, tools: [get_item_details], key: result.item_id, value: result.available}
