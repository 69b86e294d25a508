export { isPointer } from '../model/pointer-marks.js';
