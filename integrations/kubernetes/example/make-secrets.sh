#!/bin/sh
# Writes private/, with a new key for the cluster, and prints a first token, which is an admin's.
set -eu
cd "$(dirname "$0")"
: "${AWS_ACCESS_KEY_ID:?set it to the key of the bucket}" "${AWS_SECRET_ACCESS_KEY:?set it too}"
if [ -e private ]; then
    echo "$PWD/private exists. Edit its files, or remove it to start anew." >&2
    exit 1
fi

umask 077
key=$(openssl rand -hex 32)
token=pdk_$(openssl rand -hex 24)
hash=$(printf %s "$token" | openssl dgst -sha256 -r | cut -d' ' -f1)
mkdir private
echo "$key" >private/cluster.key
echo '{"secrets": []}' >private/secrets.json
cat >private/bucket.env <<END
AWS_ACCESS_KEY_ID=$AWS_ACCESS_KEY_ID
AWS_SECRET_ACCESS_KEY=$AWS_SECRET_ACCESS_KEY
END
cat >private/tokens.json <<END
{
  "tokens": [
    {"owner": "admin", "admin": true, "sha256": "$hash"}
  ]
}
END
echo "$token"
