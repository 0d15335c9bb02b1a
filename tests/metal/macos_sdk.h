// As much of the macOS SDK as metal-cpp's headers name, so that the Apple driver can be type-checked without it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#define TARGET_OS_OSX 1

typedef struct objc_class* Class;
struct objc_object {
  Class isa;
};
typedef objc_object* id;
typedef struct objc_selector* SEL;
typedef objc_object Protocol;

extern "C" {
Class objc_lookUpClass(const char* name);
Protocol* objc_getProtocol(const char* name);
SEL sel_registerName(const char* name);
void objc_msgSend();
void objc_msgSend_fpret();
void objc_msgSend_stret();
}

typedef double CFTimeInterval;
typedef struct __IOSurface* IOSurfaceRef;
typedef struct dispatch_data_s* dispatch_data_t;
typedef struct dispatch_queue_s* dispatch_queue_t;
typedef int kern_return_t;
typedef unsigned task_id_token_t;
