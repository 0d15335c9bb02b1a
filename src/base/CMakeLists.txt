find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
skerry_layer(base PUBLIC fmt::fmt Threads::Threads)
