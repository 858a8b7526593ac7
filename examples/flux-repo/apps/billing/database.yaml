apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  host: ENC[AES256_GCM,data:0phpeJ5PC/eqGS1fPk2vf6zkrWZz8oSP,iv:yBH8K0cndqFBVyhONwrqxE5y+tiM+LXMDhSZ86LYVdk=,tag:0/X+zocURilEFEXbSpf4EQ==,type:str]
  password: ENC[AES256_GCM,data:BvKgjYFMb4ygCBwi8tHV3VVRio+ERh2D,iv:s+xJoeG0rgB7q8kmcra+ZAkrzslO30gfpvQyWmro1lg=,tag:4dYp7ddzCGNdUEmB+bA5kg==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBaeWN2K3ZZd0hYdk12VkJs
        QlRGRDh4U0FDSzlvVjRMZnVMK0dKWGZmRkRBCjBYQ1NLUzZwSU40ak5iVE5Wb0p3
        K2U2MU0wbVd2TEtDaXpNbGR6NzNZbmMKLS0tIHM3cTREWU9DeHRjQm9OYTQ0aCtY
        TXJSSEdKa25MbWJndWNVWVdxT1dnQ0kKgGDNBIh0v07clBwRrerHMJtDSSqMZeA/
        o3YfnwLVhvmyXSC1c7N6Z8DTSkJvPlJRQOf3PgX8G86Cm+s3z2C83A==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1q8pvmd3p8nvlvw882cm5sfud3fawxfdgc5fzr90qkvh5dp2yk9dsa6gy3j
  encrypted_regex: ^(data|stringData)$
  lastmodified: "2026-12-25T13:01:10Z"
  mac: ENC[AES256_GCM,data:ivvdXPeK4aF8hYebglvZs1KTMPEdUB4wNQp8omwE8Z6WGVfet4ysZGjkM+AeXi+5lzfIBitkk1mtBe5/pN1QlZ4n0MN1RqxTGlCC3K0Ufezc8ue35suvzAWPcQl9J+F3VGCyEJ1goHvZ/MQk39OA8c3u0guctSmcLuLzbFaQDAw=,iv:1KtE6578m863DVt9JUsOjJuH9z1MqLZdtzK+LqrqKUE=,tag:hO7mpUaGQ16yv0F811qeXw==,type:str]
  version: 3.13.1
