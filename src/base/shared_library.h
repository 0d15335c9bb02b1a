#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace skerry {

// A library that is loaded on demand, and then stays.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL)) {
    if (handle_ == nullptr) fail("cannot load {}", dlerror());
  }

  // T is the type of a function or of an object.
  template <class T = void>
  T* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr) fail("cannot load {}", dlerror());
    return reinterpret_cast<T*>(address);
  }

  // Calls a function that gives a status. Each argument must have exactly the type that it takes.
  template <class... Arguments>
  int call(const char* function, Arguments... arguments) const {
    return find<int(Arguments...)>(function)(arguments...);
  }

 private:
  void* handle_;
};

}  // namespace skerry
