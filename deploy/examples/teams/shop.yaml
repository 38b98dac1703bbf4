# The shop team's rules. They run only in its own namespaces.
secrets:
  - name: shop-owner
    labels:
      present: {shop.example.com/owner: checkout}
