# paddock-layers
