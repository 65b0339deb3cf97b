// Describes a function's types as numbers, which reflection.py reads from a mangled name.
// It follows the user's source, so every name has a prefix that no macro of theirs will.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e5m2;

enum { nj_unknown, nj_bool, nj_signed, nj_unsigned, nj_float, nj_brain, nj_complex, nj_char };

template <int nj_kind, int nj_bytes> struct nj_is { enum { nj_value = nj_bytes * 8 + nj_kind }; };
template <class...> struct nj_always { typedef void nj_type; };

// What each of a type's lanes is: a float4 has four float lanes.
template <class nj_T, class = void, bool = __is_enum(nj_T)> struct nj_lane : nj_is<nj_unknown, 0> {};
template <class nj_T> struct nj_lane<nj_T, void, true> : nj_lane<__underlying_type(nj_T)> {};
template <class nj_T, size_t nj_N> struct nj_lane<nj_T[nj_N], void, false> : nj_lane<nj_T> {};
template <template <class> class nj_C, class nj_T>
struct nj_lane<nj_C<nj_T>, typename nj_always<decltype(((nj_C<nj_T>*)0)->imag())>::nj_type, false>
    : nj_is<nj_lane<nj_T>::nj_value % 8 == nj_float && sizeof(nj_T) >= 4 ? nj_complex : nj_unknown,
            2 * sizeof(nj_T)> {};

#define NJ_LANE(type, kind, bytes) template <> struct nj_lane<type> : nj_is<kind, bytes> {};
#define NJ_LANES(type, vector, kind)                                           \
  NJ_LANE(type, kind, sizeof(type)) NJ_LANE(vector##2, kind, sizeof(type))     \
  NJ_LANE(vector##3, kind, sizeof(type)) NJ_LANE(vector##4, kind, sizeof(type))
NJ_LANE(bool, nj_bool, 1)
NJ_LANE(char, nj_char, 1)
NJ_LANE(dim3, nj_unsigned, 4)
NJ_LANE(__half, nj_float, 2)
NJ_LANE(__half2, nj_float, 2)
NJ_LANE(__nv_bfloat16, nj_brain, 2)
NJ_LANE(__nv_bfloat162, nj_brain, 2)
// Like bfloat16, e4m3 is the second float of its size.
NJ_LANE(__nv_fp8_e4m3, nj_brain, 1)
NJ_LANE(__nv_fp8x2_e4m3, nj_brain, 1)
NJ_LANE(__nv_fp8x4_e4m3, nj_brain, 1)
NJ_LANE(__nv_fp8_e5m2, nj_float, 1)
NJ_LANE(__nv_fp8x2_e5m2, nj_float, 1)
NJ_LANE(__nv_fp8x4_e5m2, nj_float, 1)
#pragma nv_diag_suppress 1215, 1444  // some vectors are deprecated
NJ_LANES(signed char, char, nj_signed)
NJ_LANES(unsigned char, uchar, nj_unsigned)
NJ_LANES(short, short, nj_signed)
NJ_LANES(unsigned short, ushort, nj_unsigned)
NJ_LANES(int, int, nj_signed)
NJ_LANES(unsigned, uint, nj_unsigned)
NJ_LANES(long, long, nj_signed)
NJ_LANES(unsigned long, ulong, nj_unsigned)
NJ_LANES(long long, longlong, nj_signed)
NJ_LANES(unsigned long long, ulonglong, nj_unsigned)
NJ_LANES(float, float, nj_float)
NJ_LANES(double, double, nj_float)

template <class nj_T, class = void> struct nj_extent { static const long long nj_value = 1; };
template <class nj_T> struct nj_extent<nj_T, typename nj_always<char[sizeof(nj_T)]>::nj_type> {
  static const long long nj_value = sizeof(nj_T) * 4096 + alignof(nj_T);
};

// The lowest two bits are 0 for a value, 1 for a pointer, and 2 for a pointer to const.
template <class nj_T, int nj_how = 0> struct nj_whole {
  static const long long nj_value =
      (nj_extent<nj_T>::nj_value * 256 + nj_lane<nj_T>::nj_value) * 4 + nj_how;
};
template <class nj_T> struct nj_code : nj_whole<nj_T> {};
template <class nj_T> struct nj_code<const nj_T> : nj_code<nj_T> {};
template <class nj_T> struct nj_code<const nj_T&> : nj_code<nj_T> {};
template <class nj_T> struct nj_code<nj_T*> : nj_whole<nj_T, 1> {};
template <class nj_T> struct nj_code<volatile nj_T*> : nj_whole<nj_T, 1> {};
template <class nj_T> struct nj_code<const nj_T*> : nj_whole<nj_T, 2> {};
template <class nj_T> struct nj_code<const volatile nj_T*> : nj_whole<nj_T, 2> {};

template <long long...> struct nj_list {};
template <class nj_R, class... nj_A>
__device__ nj_list<nj_code<nj_R>::nj_value, nj_code<nj_A>::nj_value...> nj_probe(nj_R (*)(nj_A...));
template <class> __global__ void nj_marker() {}
