# The first name is that of public_url, and the second is for previews. The controller must pass
# websockets and the Host header on, and put no limit on the size of a body.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: paddock
spec:
  tls:
    - hosts: [paddock.example.org, "*.paddock.example.org"]
      secretName: paddock-tls
  rules:
    - host: paddock.example.org
      http: &fronts
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: paddock
                port:
                  name: http
    - host: "*.paddock.example.org"
      http: *fronts
