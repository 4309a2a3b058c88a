# Turns a unit into the template for one GPU, whose instance is the N of vulkan:N.
s|^Description=.*|& for GPU %i|
s|dgemmad\.socket|dgemmad@%i.socket|g
s|%t/dgemma/socket|&-%i|
s|^ExecStart=.*/dgemmad$|& --device vulkan:%i|
s|127\.0\.0\.1:8080|127.0.0.1:810%i|
