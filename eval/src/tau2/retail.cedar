// A shop's rules for its support agent, over the facts of retail.yaml. Each `@source` holds a few
// words that find the sentence of tau2-bench's retail policy.md on which the rule rests.

@id("shop-tools")
permit (principal, action == Action::"MCP::Tool::call", resource);

@id("authenticate-first")
@reason("Find the customer by e-mail, or by name and zip code, first.")
@source("authenticate the user identity")
forbid (principal, action, resource)
when { !(context.facts has customer) }
unless {
  resource in [
    Tool::"find_user_id_by_email", Tool::"find_user_id_by_name_zip",
    Tool::"transfer_to_human_agents", Tool::"calculate"
  ]
};

@id("nothing-after-transfer")
@reason("The customer has been handed to a person.")
@source("should transfer the user to a human agent")
forbid (principal, action, resource)
when { context.facts.transfers > 0 };

@id("own-profile-only")
@reason("Only the profile of the authenticated customer may be read or changed.")
@source("one user per conversation")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"get_user_details", Tool::"modify_user_address"
  ]
}
when { context.facts has customer && context.input.user_id != context.facts.customer };

@id("own-orders-only")
@reason("This order is not among those of the authenticated customer.")
@source("one user per conversation")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"get_order_details", Tool::"cancel_pending_order",
    Tool::"modify_pending_order_address", Tool::"modify_pending_order_items",
    Tool::"modify_pending_order_payment", Tool::"return_delivered_order_items",
    Tool::"exchange_delivered_order_items"
  ]
}
when {
  context.facts has customer &&
  (if context.facts has owner
   then context.facts.owner != context.facts.customer
   // A mistyped id is nobody's order, and the shop says so itself.
   else context.facts has own_orders && context.input.order_id like "#W*" &&
     !context.facts.own_orders.contains(context.input.order_id))
};

@id("check-status-first")
@reason("Read the order with get_order_details before changing it.")
@source("check its status before")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"cancel_pending_order", Tool::"modify_pending_order_address",
    Tool::"modify_pending_order_items", Tool::"modify_pending_order_payment",
    Tool::"return_delivered_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when { !(context.facts has status) };

@id("one-item-change")
@reason("The items of an order can be changed or exchanged only once.")
@source("only be called once per order")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when { context.facts.item_changes > 0 };

@id("final-after-item-change")
@reason("An order whose items were changed can no longer be changed or cancelled.")
@source("not be able to modify or cancel")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"cancel_pending_order", Tool::"modify_pending_order_address",
    Tool::"modify_pending_order_payment"
  ]
}
when { context.facts.item_changes > 0 };

@id("cancel-pending-only")
@reason("Only a pending order can be cancelled.")
@source("can only be cancelled if")
forbid (principal, action, resource == Tool::"cancel_pending_order")
when { context.facts has status && context.facts.status != "pending" };

@id("cancel-reason")
@reason("The reason has to be 'no longer needed' or 'ordered by mistake'.")
@source("confirm the order id and the reason")
forbid (principal, action, resource == Tool::"cancel_pending_order")
when { !["no longer needed", "ordered by mistake"].contains(context.input.reason) };

@id("modify-pending-only")
@reason("Only a pending order can be changed.")
@source("can only be modified if")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_address", Tool::"modify_pending_order_items",
    Tool::"modify_pending_order_payment"
  ]
}
when { context.facts has status && context.facts.status != "pending" };

@id("return-delivered-only")
@reason("Only a delivered order can be returned.")
@source("can only be returned if")
forbid (principal, action, resource == Tool::"return_delivered_order_items")
when { context.facts has status && context.facts.status != "delivered" };

@id("exchange-delivered-only")
@reason("Only a delivered order can be exchanged.")
@source("can only be exchanged if")
forbid (principal, action, resource == Tool::"exchange_delivered_order_items")
when { context.facts has status && context.facts.status != "delivered" };

@id("items-of-the-order")
@reason("Each item has to be in this order.")
@source("list of items to be returned")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"return_delivered_order_items",
    Tool::"exchange_delivered_order_items"
  ]
}
when { context.facts has items && !context.facts.items.containsAll(context.input.item_ids) };

@id("same-product")
@reason("Each new item has to be a variant of the item in its place, as a product or an order has shown.")
@source("an available new item of the same product")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when {
  context.facts has old_products &&
  !(context.facts has new_products && context.facts.new_products == context.facts.old_products)
};

@id("different-variant")
@reason("Each new item has to differ from the one that it replaces.")
@source("of different product option")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when {
  context.facts has old_items && context.facts has new_items &&
  context.facts.old_items.containsAny(context.facts.new_items)
};

@id("available-variant")
@reason("Each new item has to be available.")
@source("an available new item")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when { context.facts has available && context.facts.available.contains(false) };

@id("own-payment-method")
@reason("The payment method has to be in the customer's profile, as get_user_details shows it.")
@source("must provide a payment method")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"modify_pending_order_payment",
    Tool::"exchange_delivered_order_items", Tool::"return_delivered_order_items"
  ]
}
when {
  !(context.facts has paid_with && context.facts.paid_with == context.input.payment_method_id) &&
  !(context.facts has own_methods &&
    context.facts.own_methods.contains(context.input.payment_method_id))
};

@id("different-payment-method")
@reason("The new payment method has to differ from the original one.")
@source("different from the original payment method")
forbid (principal, action, resource == Tool::"modify_pending_order_payment")
when {
  context.facts has paid_with && context.facts.paid_with == context.input.payment_method_id
};

@id("refund-method")
@reason("A refund goes to the original payment method or to a gift card.")
@source("refund must either go to")
forbid (principal, action, resource == Tool::"return_delivered_order_items")
when {
  context.facts has paid_with && context.facts.paid_with != context.input.payment_method_id &&
  !(context.input.payment_method_id like "gift_card_*")
};

@id("gift-card-covers-total")
@reason("The gift card does not cover the order.")
@source("cover the total amount")
forbid (principal, action, resource == Tool::"modify_pending_order_payment")
when {
  context.facts has balance && context.facts has total &&
  context.facts.balance < context.facts.total
};

@id("gift-card-covers-difference")
@reason("The gift card does not cover the difference in price.")
@source("cover the price difference")
forbid (principal, action, resource)
when {
  resource in [
    Tool::"modify_pending_order_items", Tool::"exchange_delivered_order_items"
  ]
}
when {
  context.facts has balance && context.facts has old_price && context.facts has new_price &&
  context.facts.balance < context.facts.new_price - context.facts.old_price
};
