# The library's symbols hold the names of this class and of its native methods.
-keepclasseswithmembernames,includedescriptorclasses class palmtop.@CLASS@ {
    native <methods>;
}
