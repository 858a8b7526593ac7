creation_rules:
  - encrypted_regex: ^(data|stringData)$
    # PUBLIC: its private half is in public-example-key.txt. Use your own key for real secrets.
    age: age1q8pvmd3p8nvlvw882cm5sfud3fawxfdgc5fzr90qkvh5dp2yk9dsa6gy3j
stores:
  yaml:
    indent: 2
