/* The library's copies of the CUDA runtime, cudnn-frontend and the JSON parser must not meet a
   program's own. */
{
  global: *5plait*;
  local: *;
};
