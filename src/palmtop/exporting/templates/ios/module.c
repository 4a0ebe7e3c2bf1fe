/* A C target needs a source file. The functions themselves are in the xcframework. */
#include "@NAME@.h"
